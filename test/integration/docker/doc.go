// Package docker plays dockerd's part against the real driver and daemon, on the
// simulator. `make test-docker` has the real dockerd.
package docker
