package folder

// A Report is [Changes] as a program gets them.
type Report struct {
	Session string        `json:"session"`
	Folder  string        `json:"folder"`
	Files   []ChangedFile `json:"files"`
	Skipped []string      `json:"skipped"`
	Unknown []string      `json:"unknown"`
}

// A ChangedFile has a path, and its [Change.Kind].
type ChangedFile struct {
	Path   string `json:"path"`
	Change string `json:"change"`
}

// A Diff is a report with the patch that makes its changes.
type Diff struct {
	Report
	Patch string `json:"patch"`
}

// Report describes a session's changes. None of its lists is nil.
func (c Changes) Report(session string) Report {
	report := Report{
		Session: session, Folder: c.Folder, Files: []ChangedFile{},
		Skipped: append([]string{}, c.Skipped...), Unknown: append([]string{}, c.Unknown...),
	}
	for _, change := range c.List {
		report.Files = append(report.Files, ChangedFile{change.Path, change.Kind()})
	}
	return report
}
