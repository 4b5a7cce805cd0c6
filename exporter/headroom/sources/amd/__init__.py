"""AMD GPUs, through the amdgpu driver's sysfs and DRM fdinfo."""
