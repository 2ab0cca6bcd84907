package vhostuser

import (
	"fmt"
	"os/user"
	"strconv"
	"strings"
)

// access says who may use a socket. An id of -1 stays the process's own.
type access struct {
	user, group int
	mode        uint32
}

// lookUpOwner reads USER[:GROUP]. The group may use the socket only if it is named.
func lookUpOwner(owner string) (a access, err error) {
	userName, groupName, _ := strings.Cut(owner, ":")
	a = access{mode: 0o600}
	a.user, err = idOf("user", userName, func(name string) (string, error) {
		found, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return found.Uid, nil
	})
	if err != nil {
		return a, err
	}
	if groupName != "" {
		a.mode = 0o660
	}
	a.group, err = idOf("group", groupName, func(name string) (string, error) {
		found, err := user.LookupGroup(name)
		if err != nil {
			return "", err
		}
		return found.Gid, nil
	})
	return a, err
}

// idOf takes a name or, as chown does, else a number.
func idOf(kind, name string, lookUp func(string) (string, error)) (int, error) {
	if name == "" {
		return -1, nil
	}
	text, lookUpErr := lookUp(name)
	if lookUpErr != nil {
		text = name
	}
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == 1<<32-1 {
		return 0, fmt.Errorf("this machine has no %s %q: name the one that the virtual machine runs as, or give its number", kind, name)
	}
	return int(id), nil
}
