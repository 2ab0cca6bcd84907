package container

import (
	"errors"
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// ErrNoOption means that a key is not among [Options].
var ErrNoOption = errors.New("there is no such option")

// givenByRuntime are the settings that differ for each container, or mean nothing in one.
var givenByRuntime = []nic.Key{
	nic.KeyName, nic.KeyIfName, nic.KeyMAC, nic.KeyAddresses, nic.KeyGateways, nic.KeyNamespace,
	nic.KeyPersist, nic.KeyNoPolicyRouting, nic.KeyVhostUser, nic.KeyVhostUserClient, nic.KeyVhostUserOwner,
}

// Options lists the settings that a network may give all its NICs.
func Options() (keys []nic.Key) {
	for _, setting := range nic.Settings {
		if setting.Is(nic.OfNIC) && !slices.Contains(givenByRuntime, setting.Key) {
			keys = append(keys, setting.Key)
		}
	}
	return keys
}

// SetOption gives a Spec one of [Options], with its value as [nic.Setting.ParseSaved] takes it.
func SetOption(spec *nic.Spec, key nic.Key, value string) error {
	setting, _ := nic.Lookup(key)
	switch {
	case !slices.Contains(Options(), key):
		return ErrNoOption
	// Other plugins take 0 for the default.
	case value == "0" && (key == nic.KeyMTU || key == nic.KeyQueues):
		return nil
	// That is `-o private`, with no value.
	case value == "" && setting.IsSwitch():
		value = "true"
	}
	return setting.ParseSaved(spec, value)
}
