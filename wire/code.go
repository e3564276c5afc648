package wire

// MaxDisplay bounds one line of a cell's display frames.
const MaxDisplay = 8 << 20

// Cell makes a command a piece of code for a context.
type Cell struct {
	// ContextID is a language's name for its default context, which is made on first use.
	ContextID string `json:"context_id"`
	// Env lasts for this cell alone.
	Env map[string]string `json:"env,omitempty"`
}

// CodeContext is an interpreter whose state lasts from cell to cell.
type CodeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
	User     string `json:"user,omitempty"`
}

// MaxContexts bounds a sandbox's contexts, beside the default ones.
const MaxContexts = 64
