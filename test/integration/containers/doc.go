// Package containers tests rdmatap-cni under the real libcni and podman, with
// the distribution's CNI plugins beside it.
package containers
