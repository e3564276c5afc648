package addrguard

import (
	"errors"
	"net"
	"net/url"
)

// WithoutAddresses keeps from a tenant what a failed call could tell it of the platform's network and resolver.
func WithoutAddresses(err error) error {
	if refused, ok := errors.AsType[RefusedError](err); ok {
		return refused
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return errors.New("no such host")
	} else if ok {
		return errors.New("the host's name could not be resolved")
	} else if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Err != nil {
		return WithoutAddresses(failed.Err)
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
