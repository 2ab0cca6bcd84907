package daemon

import (
	"cmp"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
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
func (r *restorer) launchChanged(asItWas plan) (*runningNIC, error) {
	wanted, changed := *asItWas.record.Pending, asItWas
	// A start leaves the TAP its MTU, so the default is asked for afterwards.
	changed.Spec, changed.Spec.MTU = wanted, cmp.Or(wanted.MTU, asItWas.Spec.MTU)
	n, err := r.launchAndRun(changed)
	if err != nil {
		n, err = r.launchAndRun(asItWas)
	}
	if err != nil {
		return nil, err
	}
	if err := n.become(wanted); err != nil {
		n.log.Warn("the NIC keeps its former settings", zap.Error(err))
	}
	return n, nil
}
