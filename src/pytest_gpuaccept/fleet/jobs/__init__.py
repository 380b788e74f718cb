"""`gpuaccept fleet run`: plans one job for each node, and submits it to the site's scheduler."""
