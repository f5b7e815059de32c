apiVersion: v2
name: kube-image-updater
description: Keeps workloads on current, signed images, inside maintenance windows.
type: application
version: 0.3.0
appVersion: "0.3.0"
