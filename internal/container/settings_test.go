package container

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/bridge"
	"github.com/rdmatap/rdmatap/mlx5"
)

func TestTheLimitsAreTheDaemons(t *testing.T) {
	ours := [...]int{minMTU, maxMTU, maxVLAN, maxQueues}
	if want := [...]int{bridge.MinMTU, bridge.MaxMTU, mlx5.MaxVLAN, mlx5.MaxQueues}; ours != want {
		t.Errorf("got %v, want %v", ours, want)
	}
}

func TestALongNameIsRefused(t *testing.T) {
	_, err := DaemonAt(t.TempDir()).Attach(t.Context(), Request{Pod: strings.Repeat("x", maxLabel+1)})
	if err == nil || !strings.Contains(err.Error(), "pod's name is too long") {
		t.Errorf("got %v", err)
	}
}
