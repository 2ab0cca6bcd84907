package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// shortID is as much of a container's id as podman and Docker print.
func shortID(o control.Owner) string { return fmt.Sprintf("%.12s", o.ContainerID) }

func ownerInShort(o control.Owner) string {
	switch {
	case o.PodName != "":
		return strings.TrimPrefix(o.PodNamespace+"/"+o.PodName, "/")
	case o.ContainerID != "":
		return shortID(o)
	}
	return "-"
}

// namesOf lists the short names by which a user knows an owner.
func namesOf(o control.Owner) (names []string) {
	if o.PodName != "" {
		names = append(names, ownerInShort(o), o.PodName)
	}
	if o.ContainerID != "" {
		names = append(names, shortID(o))
	}
	return names
}

// directory is the NICs of a run directory. Their records name the owners, so it needs no daemon to answer.
type directory struct {
	names   []string
	records []store.Record
}

func readDirectory(dir control.Dir) (d directory, err error) {
	if d.names, err = store.Names(dir); err == nil {
		d.records, err = store.List(dir)
	}
	return d, err
}

// ownedBy returns the records of the NICs whose owner goes by a name.
func (d directory) ownedBy(word string) (owned []store.Record) {
	word = control.AfterJSON(word)
	for _, record := range d.records {
		if word == record.Owner.ContainerID || slices.Contains(namesOf(record.Owner), word) {
			owned = append(owned, record)
		}
	}
	return owned
}

// words lists the NICs' names, and then each name of an owner that stands for one NIC.
func (d directory) words() []string {
	uses := map[string]int{}
	var owners []string
	for _, record := range d.records {
		for _, word := range slices.Compact(namesOf(record.Owner)) {
			uses[word]++
			owners = append(owners, word)
		}
	}
	return slices.Concat(d.names, slices.DeleteFunc(owners, func(word string) bool { return uses[word] > 1 || slices.Contains(d.names, word) }))
}

// nicNamed returns the name of the NIC that a word means: the one of that name, or else the one of that owner.
func nicNamed(dir control.Dir, word string) (string, error) {
	d, err := readDirectory(dir)
	if slices.Contains(d.names, word) {
		return word, nil
	}
	owned, invalid := d.ownedBy(word), nic.ValidateName(word)
	switch {
	case len(owned) == 1:
		return owned[0].Name, nil
	case len(owned) > 1:
		return "", ambiguous(word, owned)
	case invalid == nil: // The command tells why there is no such NIC.
		return word, nil
	case err != nil:
		return "", err
	}
	return "", usageError{fmt.Errorf("%q is no owner that `rdmatap show` lists, and cannot be a NIC's name: %w", word, invalid)}
}

func ambiguous(word string, owned []store.Record) error {
	var list strings.Builder
	for _, record := range owned {
		o := record.Owner
		fmt.Fprintf(&list, "\n  %s", printable(fmt.Sprintf("%s: %s of %s (container %s), on the network %s", record.Name, o.IfName, ownerInShort(o), shortID(o), o.Network)))
	}
	return fmt.Errorf("%q is the owner of %d NICs: give the name of one of these%s", word, len(owned), list.String())
}

// takesNIC gives a command its argument: a NIC's name, which may be left out if least is 0.
// The command's RunE gets that name also where the user gave the owner's.
func takesNIC(least int, command *cobra.Command) *cobra.Command {
	command.Args, command.ValidArgsFunction = arguments(least, 1, "a NIC's name"), completeNIC
	command.Long += `

In place of a NIC's name, that of its owner works if it has only one: the pod or
container, namespace/pod, or the container's id.`
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return run(command, nil)
		}
		name, err := nicNamed(control.DefaultDir(), args[0])
		if err != nil {
			return err
		}
		return run(command, []string{name})
	}
	return command
}
