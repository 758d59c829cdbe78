package textfile

import (
	"slices"
	"strings"
)

// clutter is what Windows, macOS and their archives leave in a folder, beside the names that start with a dot.
var clutter = []string{"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "__macosx", "icon\r"}

// Hidden reports whether a file or a folder of this name is one that a person who names its folder does not
// mean: it is hidden, or a system or an editor has made it, as Office does ~$report.docx.
func Hidden(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~$") || strings.HasSuffix(name, "~") ||
		slices.Contains(clutter, strings.ToLower(name))
}
