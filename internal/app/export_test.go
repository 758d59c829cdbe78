package app

// The tests are in package app_test, as apptest imports this package.
var (
	EngineState       = (*App).engineState
	CheckEngineWorker = (*App).checkEngineWorker
	PrepareTurn       = (*App).prepareTurn
	Admit             = (*App).admit
	CompareKeys       = compareKeys
)
