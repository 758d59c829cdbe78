package workbench

// Sandbox says how cells are confined. The zero value is the strictest.
type Sandbox struct {
	// Off runs cells with all the rights of the worker's user.
	Off bool
}
