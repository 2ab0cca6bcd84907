// Package docker runs Debian's dockerd with the installed units, in a guest that has the
// real mlx5 drivers and a disk. `make test-docker` runs it, for each of $DOCKER_SUITES.
package docker
