package daemon

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// launchOffered starts a NIC beside the one that has offered its TAP. failed is
// that of [engine.Origin].
func (l *launcher) launchOffered(offer nicOffer, failed *nic.Spec, wish control.Wish, own bool) (n *runningNIC, err error) {
	record := offer.Record
	p := plan{request: request{Wish: wish, owner: record.Owner, own: own}, record: record, state: notOurs, resumed: offer.Resumed}
	p.origin = engine.Origin{Offer: &endpoint.Exported{State: offer.State, Files: offer.files}, Former: record.Settings, Failed: failed}
	if err := checkSameTAP(record, p.Spec); err != nil {
		return nil, err
	}
	p.confineAs(record, l.log())
	p.keepKnown(record.Settings)
	if p.Spec.Parent == record.Settings.Parent {
		p.origin.Parent, p.port, err = newPortFinder(l.engine.Find).portOf(record)
	} else {
		p.port, err = findPort(l.engine.Find, p.Spec.Parent)
	}
	if err != nil {
		return nil, err
	}
	return l.launch(p)
}

// checkSameTAP refuses settings that ask for the TAP in another place, or under
// another name. Those that have not changed stand, whatever the TAP's user did.
func checkSameTAP(running store.Record, wanted nic.Spec) error {
	if was := running.Settings; !was.IsSocket() && wanted.IsSocket() {
		return nic.Cure(errors.New("the NIC is a TAP, and a replacement does not change that: remove the NIC first"), nic.KeyVhostUser, "")
	}
	for _, key := range running.Settings.Differences(wanted) {
		if setting, _ := nic.Lookup(key); key == nic.KeyVhostUser || key == nic.KeyVhostUserClient || key == nic.KeyVhostUserOwner {
			was := setting.Format(running.Settings)
			err := fmt.Errorf("the NIC's %s is %s, and a replacement does not change that: give the same, or remove the NIC first", key, cmp.Or(was, "not set"))
			return nic.Cure(err, key, "")
		}
	}
	if wanted.IfName != running.Settings.IfName && wanted.IfName != "" && wanted.IfName != running.Link {
		return nic.Cure(fmt.Errorf("the TAP is called %q, and a replacement does not rename it", running.Link), nic.KeyIfName, running.Link)
	}
	if wanted.Namespace == running.Settings.Namespace {
		return nil
	}
	if id, err := namespace.Given(wanted.Namespace).ID(); err != nil || id != running.Namespace {
		return nic.Cure(fmt.Errorf("the TAP is in the network namespace %d, and a replacement does not move it", running.Namespace),
			nic.KeyNamespace, running.Settings.Namespace)
	}
	return nil
}

// commit has the NIC give its settings to the TAP, which is recorded before it becomes persistent.
func (n *runningNIC) commit(final *engine.Final) error {
	record := n.entry.get()
	wanted := record
	if n.settle(&wanted); wanted.Settings.Persist && !record.Settings.Persist {
		record.Transient = false
		if err := store.Write(n.entry.dir, record); err != nil {
			return err
		}
	}
	return n.Commit(final)
}

// takeCharge makes a NIC that has been committed this process's.
func (n *runningNIC) takeCharge() {
	n.Proceed()
	if err := n.storeAsLaunched(); err != nil {
		n.warnUnrecorded(err)
	}
	n.run()
}

// giveUp lets go of an offered TAP, and leaves it as it is.
func (n *runningNIC) giveUp() {
	_, _ = n.Retire() // There is nothing more to try.
	n.entry.freeUnrecorded()
}
