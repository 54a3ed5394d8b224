"""Apps, roles and resources, for components and the runner. The names are those of torchx.specs."""

from corral._components.model import (
    MISSING,
    NONE,
    NULL_RESOURCE,
    AppDef,
    AppState,
    AppStatus,
    AppStatusError,
    BindMount,
    DeviceMount,
    ReplicaStatus,
    Resource,
    RetryPolicy,
    Role,
    RoleStatus,
    VolumeMount,
    is_terminal,
    macros,
)
from corral._components.named import get_named_resources, named_resources, resource

AppHandle = str

__all__ = [
    "MISSING", "NONE", "NULL_RESOURCE", "AppDef", "AppHandle", "AppState", "AppStatus",
    "AppStatusError", "BindMount", "DeviceMount", "ReplicaStatus", "Resource", "RetryPolicy",
    "Role", "RoleStatus", "VolumeMount", "get_named_resources", "is_terminal", "macros",
    "named_resources", "resource",
]  # fmt: skip
