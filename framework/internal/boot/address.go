package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/monitor"
)

// connectTimeout bounds one attempt to reach rank 0 over a network. The
// kernel's own retries grow too far apart to notice a host that comes up late.
const connectTimeout = 5 * time.Second

// isHostPort reports whether a rendezvous is a network address. A socket file
// whose name looks like one is written with a slash, as in ./name:1.
func isHostPort(address string) bool {
	if strings.Contains(address, "/") || unixsock.IsAbstract(address) {
		return false
	}
	colon := strings.LastIndexByte(address, ':')
	return colon >= 0 && strings.Trim(address[colon+1:], "0123456789") == "" || strings.HasPrefix(address, "[")
}

// parseRendezvous removes the scheme from the address of a Unix socket. A host may be named unix.
func parseRendezvous(text string) string {
	if isHostPort(text) {
		return text
	}
	return unixsock.Parse(text)
}

// isPath reports whether a rendezvous is a socket file.
func isPath(address string) bool {
	return address != "" && !unixsock.IsAbstract(address) && !isHostPort(address)
}

func checkHostPort(address string) error {
	host, port, err := net.SplitHostPort(address)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" {
		return fmt.Errorf("rendezvous %q is a malformed network address; give rank 0's host and a port from 1 to 65535, as in node1:7000 or [fd00::1]:7000", address)
	}
	return nil
}

// listen opens rank 0's end of a rendezvous. Its errors give the remedy.
func listen(ctx context.Context, address string, t monitor.Terms) (net.Listener, error) {
	var (
		l      net.Listener
		err    error
		remedy string
	)
	if isHostPort(address) {
		var config net.ListenConfig
		l, err = config.Listen(ctx, "tcp", bindAddress(address))
		remedy = fmt.Sprintf("%s must name the machine of %s, and a port that this user can open", t.Rendezvous, t.Name(0))
	} else {
		l, err = unixsock.Listen(address)
		remedy = t.Rendezvous + " must be in a folder that exists and that this user can write"
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		remedy = fmt.Sprintf("if %s was started twice, give each process its own %s, and each job its own %s", t.Name(0), t.Rank, t.Rendezvous)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, remedy)
	}
	return l, nil
}

// bindAddress returns where to listen for those who dial hostPort. A name stands
// for every address, since it often resolves to loopback on the host itself and
// to something else on the others.
func bindAddress(hostPort string) string {
	host, port, _ := net.SplitHostPort(hostPort)
	if _, err := netip.ParseAddr(host); err == nil || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost") {
		return hostPort
	}
	return net.JoinHostPort("", port)
}

// dial makes one attempt to connect to a rendezvous.
func dial(ctx context.Context, address string) (net.Conn, error) {
	if isHostPort(address) {
		dialer := net.Dialer{Timeout: connectTimeout}
		return dialer.DialContext(ctx, "tcp", address)
	}
	c, err := unixsock.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// isUnreachable reports whether err may mean that rank 0's host is not up yet.
// A container's name, too, resolves only once it runs.
func isUnreachable(err error) bool {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Timeout() {
		return true
	}
	return errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) ||
		errors.Is(err, syscall.EHOSTDOWN) || errors.Is(err, syscall.EADDRNOTAVAIL)
}
