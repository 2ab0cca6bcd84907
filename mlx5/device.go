package mlx5

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// device is what a [Port] and its branches share. It goes with the last of them.
type device struct {
	location Location
	context  *verbs.Context
	caps     verbs.Capabilities
	pd       *verbs.PD
	events   *eventReader
	// drop is the queue pair of the rules that drop. It gets their frames only on a card
	// without the drop action.
	drop *verbs.QP
	// loopback is set while a queue pair holds local loopback on.
	loopback bool
	vectors  func() vectorTable

	objects objects
	users   atomic.Int32
}

// openDevice returns a device that has its context and its capabilities, and one user.
func openDevice(location Location) (*device, error) {
	context, err := location.open()
	if err != nil {
		return nil, err
	}
	d := &device{location: location, context: context}
	d.objects = objects{context.Close}
	d.users.Store(1)
	d.vectors = sync.OnceValue(func() vectorTable { return readVectors(location.device.function, context.Vectors()) })
	if err := d.query(); err != nil {
		_ = context.Close()
		return nil, fmt.Errorf("%s: %w", location.Device, explain(err, 0))
	}
	return d, nil
}

func (d *device) query() error {
	state, err := d.context.QueryPort(d.location.Port)
	if err != nil {
		return err
	}
	if !state.Ethernet {
		return infiniBandError(fmt.Sprintf("port %d", d.location.Port))
	}
	d.caps, err = d.context.Capabilities()
	if err != nil {
		return err
	}
	if d.caps.MLX5 && lacksAllExtras(d.caps) {
		return d.confirmLackOfExtras()
	}
	return nil
}

// lacksAllExtras reports whether all that libmlx5 remembers from its own query is missing.
func lacksAllExtras(caps verbs.Capabilities) bool {
	return caps.Compression == 0 && caps.Striding == verbs.StridingLimits{} && !caps.InnerHash && !caps.SoftwareParser
}

var errLibraryQuery = errors.New("libmlx5 could not query the card while it opened the device; try again")

// confirmLackOfExtras tells a plain card from a failed query, which libmlx5 does
// not report, by letting the library ask once more in another context.
func (d *device) confirmLackOfExtras() error {
	second, err := d.location.open()
	if err != nil {
		return err
	}
	defer second.Close()
	caps, err := second.Capabilities()
	if err == nil && !lacksAllExtras(caps) {
		return errLibraryQuery
	}
	return err
}

// start makes what must exist before the first queue.
func (d *device) start(base *health) error {
	pd, err := d.context.NewPD()
	d.pd, err = own(&d.objects, pd, err)
	if err != nil {
		return err
	}
	events, err := readEvents(d.context, base)
	d.events, err = own(&d.objects, events, err)
	return err
}

// buildIdleQueues makes the two queue pairs that are never started: the one that
// holds local loopback on, and the one that drops.
func (d *device) buildIdleQueues(plan *plan) error {
	idle := verbs.ReceiveConfig{Entries: 1, Layout: rings.Layout{Pieces: 1}}
	cq, err := d.context.NewCQ(verbs.CQConfig{Entries: 1})
	if _, err := own(&d.objects, cq, err); err != nil {
		return err
	}
	newQP := func(selfLoopback bool) (*verbs.QP, error) {
		qp, err := d.pd.NewQP(verbs.QPConfig{Port: d.location.Port, CQ: cq, Receive: idle, SelfLoopback: selfLoopback})
		return own(&d.objects, qp, err)
	}
	if plan.Loopback {
		_, err := newQP(true) // as DPDK's mlx5_rxq_ibv_obj_dummy_lb_create does
		d.loopback, plan.Loopback = err == nil, err == nil
		if errors.Is(err, syscall.EOPNOTSUPP) {
			plan.fallBack("local loopback cannot be held on: the kernel refuses a self-loopback queue pair")
		} else if err != nil {
			return err
		}
	}
	if !plan.tables {
		d.drop, err = newQP(false)
		return err
	}

	// A work queue that is not ready drops what it gets (mlx5_rxq_ibv_obj_drop_create in DPDK).
	wq, err := d.pd.NewWQ(cq, idle)
	if _, err := own(&d.objects, wq, err); err != nil {
		return err
	}
	table, err := d.context.NewTable([]*verbs.WQ{wq})
	if _, err := own(&d.objects, table, err); err != nil {
		return err
	}
	qp, err := d.pd.NewHashQP(verbs.HashQPConfig{Port: d.location.Port, Table: table, Key: toeplitzKey, SelfLoopback: plan.config.HearSelf})
	d.drop, err = own(&d.objects, qp, err)
	return err
}

// acquire adds a user, unless the last one has gone.
func (d *device) acquire() bool {
	for {
		users := d.users.Load()
		if users == 0 || d.users.CompareAndSwap(users, users+1) {
			return users != 0
		}
	}
}

// release takes a user away, and closes the device after the last.
func (d *device) release(t *teardown) {
	if d.users.Add(-1) == 0 {
		t.closeAll(d.objects)
	}
}
