"""kubectl's two template languages. The JSONPath libraries speak other dialects."""
