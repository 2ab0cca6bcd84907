package pci

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/rdmatap/rdmatap/sim/pci/firmware"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// cardSettings are the fields of simctl.Config that describe the card itself.
// The others stand for what the guest's kernel decides.
var cardSettings = []string{
	"Profile", "VF", "Lenient", "Speed", "PortMTU", "NoRoCE", "NoDevX", "TrustDSCP", "TimestampOverFCS",
	"Loopback", "RunsCrossRingEnd", "MaxRun", "NoFlowControl", "NoFlowCounters", "NoDropAction", "NoMaxMACs",
	"NoSoftwareParser", "L4OnlyChecksums",
}

// Check reports a card that cannot be a PCI function.
func Check(config simctl.Config) error {
	config, err := config.Resolve()
	if err != nil {
		return err
	}
	if config.Profile == simctl.Plain {
		return fmt.Errorf("mlx5e does not drive a card without indirection tables: use the profile %q, or `mlx5sim run`", simctl.Old)
	}
	defaults, err := simctl.Config{Profile: config.Profile, Limits: simctl.Limits{UnicastList: config.Limits.UnicastList}}.Resolve()
	if err != nil {
		return err
	}
	var unsupported []string
	for field, value := range reflect.ValueOf(config).Fields() {
		usual := reflect.ValueOf(defaults).FieldByIndex(field.Index)
		if !slices.Contains(cardSettings, field.Name) && !reflect.DeepEqual(value.Interface(), usual.Interface()) {
			unsupported = append(unsupported, field.Name)
		}
	}
	if config.Lenient.LoopbackUnlisted {
		unsupported = append(unsupported, "LoopbackUnlisted")
	}
	if config.Lenient.DestroyAfterRemoval {
		unsupported = append(unsupported, "DestroyAfterRemoval")
	}
	if len(unsupported) > 0 {
		return fmt.Errorf("the PCI card lacks the settings %v: leave them out, or use `mlx5sim run`", unsupported)
	}
	return errors.Join(firmware.CheckSpeed(config.Speed), firmware.CheckUnicastList(config.Limits.UnicastList))
}
