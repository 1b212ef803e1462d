"""Dynamic Resource Allocation: the devices that nodes publish, and the claims that pods make on them."""
