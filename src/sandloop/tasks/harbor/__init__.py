"""Harbor's task folders: reading them, and playing one."""
