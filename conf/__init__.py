"""The Hydra configs, shipped as a package so that the installed command finds them."""
