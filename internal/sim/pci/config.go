package pci

import (
	"fmt"

	"github.com/rdmatap/rdmatap/internal/sim/control"
	"github.com/rdmatap/rdmatap/internal/sim/pci/firmware"
)

// Check reports a card that cannot be a PCI function. Most such settings stand
// for something that the guest's kernel decides by itself.
func Check(config control.Config) error {
	config, err := config.Resolve()
	if err != nil {
		return err
	}
	if config.Profile == control.Plain {
		return fmt.Errorf("mlx5e does not drive a card without indirection tables: use the profile %q, or `mlx5sim run`", control.Old)
	}
	for _, setting := range []struct {
		name  string
		given bool
	}{
		{"Ports", config.Ports != 1},
		{"InfiniBand", config.InfiniBand},
		{"Representor", config.Representor},
		{"SecondNetdev", config.SecondNetdev},
		{"NoDevice", config.NoDevice},
		{"NoVerbsModule", config.NoVerbsModule},
		{"NUMANode", config.NUMANode != 0},
		{"SharedDoorbells", config.SharedDoorbells},
		{"NewestRuleWins", config.NewestRuleWins},
		{"MemlockLimit", config.MemlockLimit != 0},
		{"FastWire", config.FastWire},
		{"TimedPolling", config.TimedPolling},
		{"Lenient.LoopbackUnlisted", config.Lenient.LoopbackUnlisted},
		{"Lenient.DestroyAfterRemoval", config.Lenient.DestroyAfterRemoval},
	} {
		if setting.given {
			return fmt.Errorf("the PCI card has no setting %s: leave it out, or use `mlx5sim run`", setting.name)
		}
	}
	return firmware.CheckSpeed(config.Speed)
}
