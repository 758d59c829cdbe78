package loopback

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
)

// askLsof is for macOS, whose table of sockets shows a process only its own from release 27 on. Unless
// it runs as root, lsof sees only its own user's processes, so every other peer is unknown.
func askLsof(program string, conn net.Conn) (uid int, _ error) {
	peer, own := endpoint(conn.RemoteAddr()), endpoint(conn.LocalAddr())
	output, err := exec.Command(program, "-b", "-w", "-n", "-P", "-Fun", fmt.Sprint("-iTCP:", peer.Port())).Output()
	if err != nil && !errors.As(err, new(*exec.ExitError)) { // It exits with 1 when it finds nothing.
		return 0, err
	}
	// Each line is a field, named by its first letter. A process's user comes before its sockets.
	var user string
	for line := range strings.Lines(string(output)) {
		switch field, value := line[0], strings.TrimSpace(line[1:]); {
		case field == 'p':
			user = ""
		case field == 'u':
			user = value
		case field == 'n' && value == peer.String()+"->"+own.String():
			return strconv.Atoi(user)
		}
	}
	return 0, errNoPeer
}
