package docker

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"

	"github.com/rdmatap/rdmatap/internal/container"
)

// These are the messages of libnetwork/drivers/remote/api/api.go, with the fields that we use.

type nothing struct{}

type failure struct{ Err string }

type manifest struct{ Implements []string }

type capabilities struct{ Scope, ConnectivityScope string }

type networkRequest struct {
	NetworkID string
	Options   struct {
		// Given has the -o flags, also those of --config-from.
		Given    map[string]string `json:"com.docker.network.generic"`
		Internal bool              `json:"com.docker.network.internal"`
	}
	IPv4Data, IPv6Data []struct{ Pool, Gateway netip.Prefix }
}

// endpointID is all that Docker says of a container. Each start of one has a new endpoint.
type endpointID struct{ NetworkID, EndpointID string }

type endpointRequest struct {
	endpointID
	Interface struct {
		Address, AddressIPv6 netip.Prefix
		MacAddress           string
	}
	// Options mixes the engine's own with those of --driver-opt.
	Options map[string]json.RawMessage
}

// endpointReply may set only what the request has left empty.
type endpointReply struct {
	Interface struct{ MacAddress string } `json:",omitzero"`
}

type joinReply struct {
	InterfaceName        struct{ SrcName, DstPrefix string }
	Gateway, GatewayIPv6 netip.Addr `json:",omitzero"`
	// DisableGatewayService keeps Docker from adding a link of its own where there is no gateway.
	DisableGatewayService bool
}

// Docker's ids have 64 hex digits, and those of a swarm 25 letters and digits.
var idPattern = regexp.MustCompile(`^[0-9A-Za-z]{1,64}$`)

func checkID(field, id string) error {
	if !idPattern.MatchString(id) {
		return fmt.Errorf("field %q: got %.70q, want up to 64 letters and digits", field, id)
	}
	return nil
}

func (id endpointID) check() error {
	if err := checkID("NetworkID", id.NetworkID); err != nil {
		return err
	}
	return checkID("EndpointID", id.EndpointID)
}

func (id endpointID) attachment() container.Attachment {
	return container.Attachment{Network: id.NetworkID, Container: id.EndpointID}
}
