package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Docker starts its containers once at boot, whatever their restart policy. So an endpoint
// waits for the daemon and the port.
const (
	startPatience = 20 * time.Second
	startPause    = 250 * time.Millisecond
)

// createEndpoint makes the NIC. Its TAP stays at home, and down, until Docker moves it.
func (d Driver) createEndpoint(ctx context.Context, r endpointRequest) (reply endpointReply, err error) {
	request, err := d.requestFor(r)
	if err != nil {
		return reply, err
	}
	// Docker may have died before it could delete the last holder of an address.
	err = d.removeStale(ctx, "Docker has given its address away", func(old store.Record) bool {
		isGiven := func(ip netip.Addr) bool { return slices.Contains(request.Spec.GivenAddresses(), ip) }
		return old.Owner.Network == r.NetworkID && (old.Owner.ContainerID == r.EndpointID || slices.ContainsFunc(old.Settings.GivenAddresses(), isGiven))
	})
	if err != nil {
		return reply, err
	}
	status, err := d.attachPatiently(ctx, request)
	if err != nil {
		return reply, explain(err)
	}
	var ports []json.RawMessage
	if json.Unmarshal(r.Options[portsOption], &ports) == nil && len(ports) > 0 {
		d.Log.Warn("published ports do not apply to this network, as with macvlan: use the container's own address", "name", status.Name)
	}
	if r.Interface.MacAddress == "" {
		reply.Interface.MacAddress = status.MAC
	}
	return reply, nil
}

func (d Driver) requestFor(r endpointRequest) (request container.Request, err error) {
	if err := r.check(); err != nil {
		return request, err
	}
	n, err := d.networks().read(r.NetworkID)
	if err != nil {
		return request, err
	}
	addressing, err := n.addressing(r.Interface.Address, r.Interface.AddressIPv6)
	if err != nil {
		return request, err
	}
	spec := addressing.KnownTo(n.Settings)
	owner, err := applyEndpointOptions(&spec, r.Options)
	if err != nil {
		return request, err
	}
	if spec.MAC = r.Interface.MacAddress; spec.MAC == "" && len(addressing.Addresses) > 0 {
		spec.MAC = stableMAC(addressing.Addresses[0].Addr(), spec.VLAN)
	}
	return container.Request{Attachment: r.attachment(), Spec: spec, Pod: owner}, n.check(spec)
}

// stableMAC gives an address the same MAC in each container that has it, since some routers
// ignore announcements. It must never change.
func stableMAC(address netip.Addr, vlan int) string {
	const local, group = 0x02, 0x01
	sum := sha256.Sum256(fmt.Appendf(nil, "rdmatap/docker/%s/%d", address, vlan))
	sum[0] = sum[0]&^group | local
	return nic.MACString([6]byte(sum[:]))
}

func (d Driver) attachPatiently(ctx context.Context, r container.Request) (status control.Status, err error) {
	wish := []string{r.Spec.Parent}
	logOnce := sync.OnceFunc(func() { d.Log.Info("a container waits for its NIC", "name", r.NIC(), "error", err) })
	for start := time.Now(); ; time.Sleep(startPause) {
		if r.Spec.Parent, err = container.ChoosePort(d.Daemon, wish, r.Spec.VLAN); err == nil {
			status, err = d.Daemon.Attach(ctx, r)
		}
		if !mayPass(err) || time.Since(start) > startPatience || ctx.Err() != nil {
			return status, err
		}
		logOnce()
	}
}

// mayPass counts any fault of the port, since that was right when the network was made.
func mayPass(err error) bool {
	if cause, ok := errors.AsType[*nic.SettingError](err); ok && cause.Setting == nic.KeyParent {
		return true
	}
	return errors.Is(err, container.ErrNoPort) || errors.Is(err, container.ErrUnavailable) && !errors.Is(err, container.ErrUndecided)
}

// join names the TAP for Docker, which moves it and gives it its addresses and routes.
// It reads the NIC's record, and so works while the daemon restarts.
func (d Driver) join(_ context.Context, id endpointID) (reply joinReply, err error) {
	if err := id.check(); err != nil {
		return reply, err
	}
	n, err := d.networks().read(id.NetworkID)
	if err != nil {
		return reply, err
	}
	name := id.attachment().NIC()
	record, err := store.Read(d.runDir(), name)
	if errors.Is(err, fs.ErrNotExist) {
		return reply, fmt.Errorf("the endpoint's NIC %s has been removed: start or connect the container again", name)
	} else if err != nil {
		return reply, err
	}
	reply.InterfaceName.SrcName, reply.InterfaceName.DstPrefix, reply.DisableGatewayService = name, n.LinkPrefix, true
	for _, gateway := range record.Settings.KnownGateways {
		switch {
		case n.Internal:
		case gateway.Is4():
			reply.Gateway = gateway
		default:
			reply.GatewayIPv6 = gateway
		}
	}
	return reply, nil
}

// deleteEndpoint goes on if Docker hangs up, since that does not ask again.
func (d Driver) deleteEndpoint(ctx context.Context, id endpointID) (nothing, error) {
	if err := id.check(); err != nil {
		return nothing{}, err
	}
	return nothing{}, d.Daemon.Detach(context.WithoutCancel(ctx), id.attachment())
}

func (d Driver) runDir() control.Dir { return control.Dir(d.Daemon.RunDir()) }
