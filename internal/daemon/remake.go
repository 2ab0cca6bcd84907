package daemon

import (
	"cmp"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// These are the restorer's steps for declared NICs.

// sortOut leaves out the NICs that run.
func (r *restorer) sortOut(names []string) (withTAP, unmade []string) {
	for _, name := range names {
		if r.nics.named(name) != nil {
			continue
		} else if record, _ := store.Read(r.dir, name); record.IsUnmade() {
			unmade = append(unmade, name)
		} else {
			withTAP = append(withTAP, name)
		}
	}
	return withTAP, unmade
}

// planAnew is for a declared NIC without a TAP.
func (r *restorer) planAnew(record store.Record) (*plan, error) {
	if !record.IsUnmade() {
		r.log.Info("a declared NIC has lost its TAP, and is to get a new one", zap.String("name", record.Name))
		if err := store.ForgetTAP(r.dir, record); err != nil {
			return nil, err
		}
	}
	unmade := store.Unmade(record.Wanted())
	p := &plan{request: request{Wish: control.Wish{Spec: unmade.Settings}, unmade: &unmade}}
	var err error
	if p.origin.Parent, p.port, err = r.ports.portOf(record); err == nil {
		err = findNamespace(p.Spec)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// launchChanged brings a NIC back with what its file has asked for meanwhile, or else as it was.
// Its addresses follow live, since asking whether they are free would hold up the other NICs.
func (r *restorer) launchChanged(asItWas plan) (*runningNIC, error) {
	wanted, changed := *asItWas.record.Pending, asItWas
	changed.Spec = wanted.With(asItWas.Spec, []nic.Key{nic.KeyAddresses, nic.KeyGateways})
	changed.Spec.MTU = cmp.Or(wanted.MTU, asItWas.Spec.MTU) // A start would not give the TAP the default.
	n, err := r.launchAndRun(changed)
	if err != nil {
		n, err = r.launchAndRun(asItWas)
	}
	if err == nil {
		n.await(asItWas.Spec, wanted)
	}
	return n, err
}
