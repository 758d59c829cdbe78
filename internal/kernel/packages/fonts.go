package packages

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
)

// fontsDir, in an environment, holds matplotlib's list of the system's fonts. python/packages.py copies that into each
// session's HOME, where matplotlib would otherwise read every font again.
const fontsDir = "matplotlib-cache"

// listFonts has an environment's matplotlib make its list, in the sandbox.
func (i *install) listFonts(ctx context.Context, e Environment) error {
	sandbox, err := i.Sandbox(ctx, "build-"+filepath.Base(string(e)))
	if err != nil {
		return err
	}
	defer sandbox.Close()
	const script = "import os; os.environ['MPLCONFIGDIR'] = os.getcwd(); import matplotlib.font_manager"
	if err := sandbox.Run(ctx, e.join("bin", "python"), "-c", script); err != nil {
		return err
	}
	names, err := fs.Glob(os.DirFS(sandbox.Dir()), "fontlist-*.json")
	if err != nil || len(names) == 0 {
		return err
	}
	return copyOut(sandbox, names[0], e.join(fontsDir))
}
