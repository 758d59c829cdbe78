package requirement_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dormouse/dormouse/internal/testkit/seeded"
	"github.com/dormouse/dormouse/internal/text/requirement"
)

func TestOnlyARequirementByNamePasses(t *testing.T) {
	for text, name := range map[string]string{
		"pandas": "pandas", "Ruamel.YAML_clib == 0.2.*": "ruamel-yaml-clib", "httpx[http2, cli]>=0.27,<1": "httpx", "a (~=1.4)": "a",
		"torch==2.1+cpu": "torch", `tomli>=1; python_version < "3.11" and os_name != 'nt'`: "tomli",
	} {
		assert.NoError(t, requirement.Check(text))
		assert.Equal(t, name, requirement.Name(text))
	}
	for _, text := range []string{
		"", "-e .", "--index-url=x", ".", "./a", "a/b", "a b", "a,b", "a=1", "a\nb", "a-1-py3-none-any.whl", "a.tar.gz", "a @ file:a",
		"git+https://me:secret@host/a", "a==1 --hash=sha256:0", "a; os_name == 'x' --no-binary", "a # b", "a\\", "${A}",
	} {
		err := requirement.Check(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestLastListDecidesAVersionAndKeepsExtras(t *testing.T) {
	assert.Equal(t, []string{"A==2", "a[x]", "b", "c<3", "c>1"}, requirement.Merge([]string{"a[x]==1", "b"}, []string{"A==2", "c>1", "c<3"}))
}

// A session merges its lists at each step, and resolves again if that gives anything new.
func TestMergingAgainChangesNothing(t *testing.T) {
	list := rapid.SliceOfN(rapid.StringMatching(`[aAb](\[[xy]\])?(==1|>2)?`), 0, 4)
	seeded.Check(t, func(t *rapid.T) {
		earlier, profile, given := list.Draw(t, "earlier"), list.Draw(t, "profile"), list.Draw(t, "given")
		once := requirement.Merge(earlier, profile, given)
		assert.Equal(t, once, requirement.Merge(once, profile, given))
		assert.Subset(t, requirement.Names(once), requirement.Names(earlier))
		assert.Subset(t, once, given)
	})
}
