// Package loopback keeps a port that has no login private. Every user of a machine can connect to
// loopback, and so can every web page in a browser there. [Users.Guard] turns away other users, by asking
// the system who holds the other end of each connection, and [RefusePages] turns away web pages.
//
// It knows nothing of what the port serves.
package loopback

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Users says whom a port admits, besides root and the user that this process runs as.
type Users struct {
	All  bool
	UIDs []int
}

// ParseUsers reads "all", or users' names and ids with commas between them.
func ParseUsers(text string) (Users, error) {
	var users Users
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		if name == "all" {
			users.All = true
			continue
		}
		id := name
		if named, err := user.Lookup(name); err == nil {
			id = named.Uid
		}
		uid, err := strconv.ParseUint(id, 10, 32)
		if err != nil {
			return Users{}, fmt.Errorf("there is no user %q: give names or numeric ids with commas between them, or all", name)
		}
		users.UIDs = append(users.UIDs, int(uid))
	}
	slices.Sort(users.UIDs)
	return users, nil
}

// String returns what [ParseUsers] reads.
func (u Users) String() string {
	if u.All {
		return "all"
	}
	ids := make([]string, len(u.UIDs))
	for i, uid := range u.UIDs {
		ids[i] = strconv.Itoa(uid)
	}
	return strings.Join(ids, ",")
}

// With returns these users and one more.
func (u Users) With(uid int) Users {
	u.UIDs = append(slices.Clip(u.UIDs), uid)
	return u
}

// Guard returns a listener that accepts only these users' connections, and tells the others why not.
// Closing it closes inner, which must be TCP on loopback. It fails, and closes inner, on a system that
// does not say who has connected.
func (u Users) Guard(inner net.Listener) (net.Listener, error) {
	if u.All {
		return inner, nil
	}
	if err := selfTest(); err != nil {
		inner.Close()
		return nil, fmt.Errorf("this system does not say which user has connected to a port (%w), "+
			"so others cannot be kept out: if nobody else uses it, give --allow-users all", err)
	}
	return &guard{Listener: inner, users: u, refuser: newRefuser(inner.Addr())}, nil
}

type guard struct {
	net.Listener
	users   Users
	refuser *refuser
}

func (g *guard) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		err = g.users.admit(conn)
		if err == nil {
			return conn, nil
		}
		g.refuser.refuse(conn, err)
	}
}

func (g *guard) Close() error { return errors.Join(g.Listener.Close(), g.refuser.server.Close()) }

// admit returns what to tell a user who may not come in.
func (u Users) admit(conn net.Conn) error {
	const private = "dormouse admits only the owner of its data folder, and root"
	uid, err := peerUID(conn)
	switch {
	case err != nil:
		return fmt.Errorf("%s, and cannot tell who you are (%w): to let in every user, its owner can start it with --allow-users all", private, err)
	case uid != 0 && uid != os.Geteuid() && !slices.Contains(u.UIDs, uid):
		return fmt.Errorf("%s, and you are user %d: to let you in, its owner can start it with --allow-users %[2]d", private, uid)
	}
	return nil
}

// selfTest finds out whether the system names the peer of a connection.
var selfTest = sync.OnceValue(func() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return err
	}
	defer conn.Close()
	accepted, err := listener.Accept()
	if err != nil {
		return err
	}
	defer accepted.Close()
	_, err = peerUID(accepted)
	return err
})

var errNoPeer = errors.New("no process is known to hold the other end of the connection")

func endpoint(address net.Addr) netip.AddrPort {
	both := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}

// IsLoopback reports whether only this machine can reach a TCP listener.
func IsLoopback(listener net.Listener) bool { return endpoint(listener.Addr()).Addr().IsLoopback() }
