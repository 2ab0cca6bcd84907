package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmatap/rdmatap/internal/daemon/store"
)

// A dockerd that starts after a crash drops its endpoints without telling a driver that it has
// not used yet (sandboxCleanup in libnetwork). A TAP in a container then goes with its
// namespace. This file removes those that were at home, on their way in or out.

// activate is the first call of each dockerd, so no TAP at home can be on its way.
func (d Driver) activate(ctx context.Context, _ nothing) (manifest, error) {
	d.warnOfStale(d.removeStale(ctx, "dockerd has restarted", isAtHome))
	return manifest{Implements: []string{"NetworkDriver"}}, nil
}

// watchForAbandoned is for a dockerd that does not come back, or that could not reach the driver.
func (d Driver) watchForAbandoned(ctx context.Context) {
	const looks = 4
	ticker := time.NewTicker(max(d.AbandonAfter/looks, time.Millisecond))
	defer ticker.Stop()
	for seen := map[string]int{}; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		before := seen
		seen = map[string]int{}
		d.warnOfStale(d.removeStale(ctx, "Docker has left it outside any container", func(record store.Record) bool {
			if isAtHome(record) {
				seen[record.Name] = before[record.Name] + 1
			}
			return seen[record.Name] > looks
		}))
	}
}

// isAtHome goes by the name, which Docker gives back before it moves a link home.
func isAtHome(record store.Record) bool { return store.LookUp(record.Name, "") != nil }

// removeStale removes those of Docker's NICs for which isStale is true.
func (d Driver) removeStale(ctx context.Context, why string, isStale func(store.Record) bool) error {
	records, err := store.List(d.runDir())
	for _, record := range records {
		id := endpointID{NetworkID: record.Owner.Network, EndpointID: record.Owner.ContainerID}
		if !record.Settings.AwaitsMove || !isStale(record) {
			continue
		}
		d.Log.Info("removing a NIC, since "+why, "name", record.Name, "endpoint", id.EndpointID)
		if _, removeErr := d.deleteEndpoint(ctx, id); removeErr != nil {
			err = errors.Join(err, fmt.Errorf("remove the stale NIC %s: %w", record.Name, removeErr))
		}
	}
	return err
}

func (d Driver) warnOfStale(err error) {
	if err != nil {
		d.Log.Warn("cannot remove all that Docker has left behind", "error", err)
	}
}
