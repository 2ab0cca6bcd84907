package endpoint

import (
	"errors"
	"net/netip"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/routing"
)

// NoIP is all but Reannounce of the [IP] of an endpoint whose user keeps its addresses to itself.
type NoIP struct{}

func (NoIP) Addresses() ([]netip.Prefix, error)                 { return nil, nil }
func (NoIP) Probe([]netip.Addr) ([]TakenError, error)           { return nil, errors.ErrUnsupported }
func (NoIP) AddAddress(netip.Prefix) error                      { return errors.ErrUnsupported }
func (NoIP) RemoveAddress(netip.Prefix) error                   { return errors.ErrUnsupported }
func (NoIP) AddGateway(netip.Addr) error                        { return errors.ErrUnsupported }
func (NoIP) RemoveGateway(netip.Addr) error                     { return errors.ErrUnsupported }
func (NoIP) AwaitAddresses([]netip.Prefix, time.Duration) error { return nil }
func (NoIP) Introduce([]netip.Addr, func(TakenError))           {}
func (NoIP) Announce() error                                    { return nil }
func (NoIP) Want([]routing.Link)                                {}
func (NoIP) Settle()                                            {}
func (NoIP) Problems() []error                                  { return nil }
