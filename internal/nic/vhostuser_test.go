package nic

import (
	"errors"
	"strings"
	"testing"
)

func TestSettingsOfTheOtherKindAreRefusedByName(t *testing.T) {
	const socket = "vhost_user=/run/vm0.sock "
	for settings, refused := range map[string]Key{
		socket + "ifname=eth0": KeyIfName, socket + "addr=192.0.2.1/24": KeyAddresses, socket + "gateway=192.0.2.1": KeyGateways,
		socket + "netns=web": KeyNamespace, socket + "persist=yes": KeyPersist, socket + "no_policy_routing=yes": KeyNoPolicyRouting,
		socket + "vhost_user_client=yes vhost_user_owner=qemu": KeyVhostUserOwner,
		"vhost_user_client=yes":                                KeyVhostUserClient, "vhost_user_owner=qemu": KeyVhostUserOwner,
		socket + "vlan=10 trust=off allow=192.0.2.1 mtu=1400 no_offload=yes vhost_user_owner=qemu": "",
	} {
		s := specOf(t, strings.Fields(settings)...)
		s.Parent = "eth0"
		err := s.Validate()
		if _, named := errors.AsType[*SettingError](err); named != (refused != "") || named && !strings.HasPrefix(err.Error(), string(refused)+" ") {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

func TestWhatIsNoSocketOrOwnerIsRefused(t *testing.T) {
	for key, texts := range map[Key][]string{
		KeyVhostUser:      {" ", "/run/", "--detach", "/run/a\x00b", "/run/\xff", "/" + strings.Repeat("x", 106)},
		KeyVhostUserOwner: {":", "qemu:", "a:b:c", "qemu kvm"},
	} {
		setting, _ := Lookup(key)
		for _, text := range texts {
			if setting.Parse(new(Spec), text) == nil {
				t.Errorf("%s takes %q", key, text)
			}
		}
	}
}
