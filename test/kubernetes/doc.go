// Package kubernetes tests the shipped manifest and image on a real cluster. The
// control plane runs in a network namespace, and the node in a guest whose real
// mlx5 drivers have the emulated card. Run it with `make test-kubernetes`.
package kubernetes
