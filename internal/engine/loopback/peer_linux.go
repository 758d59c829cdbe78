package loopback

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid, of sock_diag(7). Its ports and addresses are in network byte order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// diagRequest is an inet_diag_req_v2 under its header.
type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

// diagReply is an inet_diag_msg under its header.
type diagReply struct {
	Header     unix.NlMsghdr
	_          [4]byte
	ID         socketID
	_          [3]uint32
	UID, Inode uint32
}

// peerUID returns the user who opened the socket at the other end of a connection.
func peerUID(conn net.Conn) (int, error) {
	peer, own := endpoint(conn.RemoteAddr()), endpoint(conn.LocalAddr())
	socket, err := lookUp(peer, own)
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, errNoPeer
	case err != nil:
		return 0, fmt.Errorf("ask Linux's sock_diag: %w", err)
	case socket.Inode == 0: // Its process has closed it, after which Linux may call it root's.
		return 0, errNoPeer
	case socket.ID.RemotePort == [2]byte{}: // The peer is gone, and this is a listener on its port.
		return 0, errNoPeer
	case !isConnected(conn): // The peer has reset it, so a newer socket may have the same two addresses.
		return 0, errNoPeer
	}
	return int(socket.UID), nil
}

// lookUp asks for one TCP socket by its two addresses. An IPv4 request also finds an IPv6 socket that
// is connected to an IPv4 address.
func lookUp(local, remote netip.AddrPort) (reply diagReply, _ error) {
	const anyCookie = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())
	question, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	answer, err := askKernel(question)
	if err != nil {
		return reply, err
	}
	var failure struct {
		Header unix.NlMsghdr
		Errno  int32 // negated
	}
	if _, err := binary.Decode(answer, binary.NativeEndian, &failure); err == nil && failure.Header.Type == unix.NLMSG_ERROR {
		return reply, unix.Errno(-failure.Errno)
	}
	_, err = binary.Decode(answer, binary.NativeEndian, &reply)
	return reply, err
}

// askKernel never blocks: Linux has queued its answer by the time that the question is sent.
func askKernel(question []byte) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	// Once connected to the kernel, the socket takes no message from a process.
	if err := unix.Connect(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	if _, err := unix.Write(fd, question); err != nil {
		return nil, err
	}
	answer := make([]byte, 4<<10)
	n, err := unix.Read(fd, answer)
	if err != nil {
		return nil, err
	}
	return answer[:n], nil
}

func isConnected(conn net.Conn) bool {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return false
	}
	var unconnected error
	err = raw.Control(func(fd uintptr) { _, unconnected = unix.Getpeername(int(fd)) })
	return err == nil && unconnected == nil
}
