package workspace_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/dormouse/dormouse/internal/testkit/testenv"
)

func TestFileIsLeftOutUntilTheDiskHasRoomForItsCopy(t *testing.T) {
	r := newRig(t)
	r.dir = testenv.SmallDisk(t, "size=32m")
	r.write("first", strings.Repeat("a", 5<<20))
	assert.Equal(t, []string{"first"}, r.save())

	r.write("second", strings.Repeat("b", 6<<20))
	r.write("small", "text")
	r.save()
	assert.Equal(t, []string{"first", "small"}, paths(r.last.Files))
	assert.Equal(t, []string{"second (the disk has too little room for a copy of it)"}, r.last.LeftOut)

	r.write("first", "")
	assert.Equal(t, []string{"first", "second"}, r.save())
}
