"""Dynamic Resource Allocation: the devices that nodes publish, and the claims that pods make on them.

Two counts are inexact. An init container's extended resources count as reused by the later containers,
although Kubernetes 1.34 may add them up where DRA backs them. A running pod whose device has left its
ResourceSlice still counts against the devices that remain.
"""
