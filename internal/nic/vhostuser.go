package nic

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"
)

// MaxQueuePairs is how many a guest may have, whatever the NIC's own queues.
const MaxQueuePairs = 32

// VhostUser describes the front end of a NIC that is a vhost-user socket.
type VhostUser struct {
	Socket string        `json:"socket"`
	Client bool          `json:"client"`
	State  FrontEndState `json:"state"`
	// QueuePairs counts those that run.
	QueuePairs int `json:"queue_pairs"`
	// Features has QEMU's names for those that the guest has taken.
	Features    []string `json:"features"`
	MemoryBytes uint64   `json:"memory_bytes"`
	// GuestMTU is 0 unless the front end has told it.
	GuestMTU int `json:"guest_mtu"`
	// Logging is set while a migration has the pages logged that we write.
	Logging bool `json:"logging"`
}

// FrontEndState says how far a front end has come.
type FrontEndState string

const (
	NoFrontEnd FrontEndState = StateNoFrontEnd
	// Connected is one whose guest has not started its rings, or has stopped them.
	Connected FrontEndState = StateConnected
	Running   FrontEndState = "running"
)

// IsSocket reports whether the NIC is a vhost-user socket, and has no TAP.
func (s Spec) IsSocket() bool { return s.VhostUser != "" }

// tapOnly has the settings that need a TAP, and what to do instead.
var tapOnly = []struct {
	key  Key
	cure string
}{
	{KeyIfName, "the guest names its own link"},
	{KeyAddresses, "set the address in the guest; to hold that to it, allow it with trust off"},
	{KeyGateways, "set the route in the guest"},
	{KeyNamespace, "the socket is a file, in no network namespace"},
	{KeyPersist, "a guest keeps its own settings through a restart"},
	{KeyNoPolicyRouting, "the host has no routes for a guest"},
	{KeyAwaitsMove, "nothing can move it"},
}

// CheckKind refuses the settings of the other kind of NIC.
func (s Spec) CheckKind() error {
	for _, key := range []Key{KeyVhostUserClient, KeyVhostUserOwner} {
		if !s.IsSocket() && s.Says(key, nil) {
			return Cure(fmt.Errorf("%s is for a vhost-user socket: name one, or leave it out", key), KeyVhostUser, "")
		}
	}
	for _, setting := range tapOnly {
		if s.IsSocket() && s.Says(setting.key, nil) {
			return Cure(fmt.Errorf("%s needs a TAP, which a vhost-user NIC lacks: leave it out; %s", setting.key, setting.cure), setting.key, "")
		}
	}
	if s.VhostUserClient && s.VhostUserOwner != "" {
		err := fmt.Errorf("%s is for a socket that rdmatap makes, and with %s the front end makes it: leave one out", KeyVhostUserOwner, KeyVhostUserClient)
		return Cure(err, KeyVhostUserOwner, "")
	}
	return nil
}

// parseSocketPath returns one that means the same to a daemon.
func parseSocketPath(text string) (string, error) {
	if strings.TrimSpace(text) == "" || strings.HasSuffix(text, "/") || strings.HasPrefix(text, "-") {
		return "", errNoSocketPath
	}
	return filepath.Abs(text)
}

var errNoSocketPath = errors.New("give the socket's path, such as /run/rdmatap-vhost/vm0")

func checkSocketPath(path string) error {
	const longest = 106 // sun_path has 108 bytes, with the final zero and the mark of a draft
	switch {
	case !filepath.IsAbs(path) || strings.ContainsRune(path, 0) || !utf8.ValidString(path):
		return fmt.Errorf("that is no absolute path in UTF-8: %w", errNoSocketPath)
	case len(path) > longest:
		return fmt.Errorf("a socket's path may have %d bytes, and this has %d: choose a shorter one", longest, len(path))
	}
	return nil
}

var ownerForm = regexp.MustCompile(`^([^:\s\x00]+|[^:\s\x00]*:[^:\s\x00]+)$`)

func checkOwner(owner string) error {
	if !ownerForm.MatchString(owner) {
		return errors.New("give USER, USER:GROUP or :GROUP, by name or number, such as libvirt-qemu:kvm")
	}
	return nil
}
