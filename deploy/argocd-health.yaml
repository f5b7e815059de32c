# Teaches Argo CD an UpdatePolicy's health. It is a patch for the ConfigMap argocd-cm; see docs/teams.md.
data:
  resource.customizations.health.kube-image-updater.io_UpdatePolicy: |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          -- Its workloads may come in a later sync wave, which would otherwise wait for ever.
          local isWell = condition.status == "True" or condition.reason == "NoWorkloads"
          return {status = isWell and "Healthy" or "Degraded", message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "the updater has not read it yet"}
