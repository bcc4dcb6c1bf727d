"""Running a project's commands on an access point, over ssh. This lies above the backends, and is none of them."""
