//go:build !linux

package loopback

import "net"

// peerUID returns the user whose process holds the other end of a connection.
func peerUID(conn net.Conn) (int, error) { return askLsof("/usr/sbin/lsof", conn) }
