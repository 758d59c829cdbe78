package storetest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/api"
	"github.com/dormouse/dormouse/store"
)

var libraryTests = []test{
	{"EveryFieldOfATemplateAndAChainComesBack", func(t *testing.T, s fixture) {
		require.NoError(t, s.PutTemplate(s.ctx, fullTemplate()))
		require.NoError(t, s.PutChain(s.ctx, fullChain()))
		assert.Equal(t, fullTemplate(), s.template(fullTemplate().Name))
		assert.Equal(t, fullChain(), s.chain(fullChain().Name))
		templates, chains := s.library()
		assert.Equal(t, []api.Template{fullTemplate()}, templates)
		assert.Equal(t, []api.Chain{fullChain()}, chains)
	}},

	{"PuttingReplacesTheWhole", func(t *testing.T, s fixture) {
		template, chain := api.Template{Name: fullTemplate().Name}, api.Chain{Name: fullChain().Name, Tasks: []api.Task{{TemplateName: "t"}}}
		require.NoError(t, s.PutTemplate(s.ctx, fullTemplate()))
		require.NoError(t, s.PutChain(s.ctx, fullChain()))
		require.NoError(t, s.PutTemplate(s.ctx, template))
		require.NoError(t, s.PutChain(s.ctx, chain))
		templates, chains := s.library()
		assert.Equal(t, []api.Template{template}, templates)
		assert.Equal(t, []api.Chain{chain}, chains)
	}},

	{"ANameThatIsNotThereIsNotFound", func(t *testing.T, s fixture) {
		_, err := s.Template(s.ctx, "x")
		assert.ErrorIs(t, err, store.ErrNotFound)
		_, err = s.Chain(s.ctx, "x")
		assert.ErrorIs(t, err, store.ErrNotFound)
		assert.ErrorIs(t, s.DeleteTemplate(s.ctx, "x"), store.ErrNotFound)
		assert.ErrorIs(t, s.DeleteChain(s.ctx, "x"), store.ErrNotFound)
	}},

	{"ATemplateAChainAndARunMayShareAName", func(t *testing.T, s fixture) {
		s.shelve("x", "y")
		s.putRun(store.Run{RunKey: store.RunKey{ID: "x"}, Chain: api.Chain{Name: "x", Status: api.StatusPending}})
		require.NoError(t, s.DeleteTemplate(s.ctx, "x"))
		require.NoError(t, s.DeleteChain(s.ctx, "y"))
		templates, chains := s.library()
		assert.Equal(t, []api.Template{namedTemplate("y")}, templates)
		assert.Equal(t, []api.Chain{namedChain("x")}, chains)
		assert.Equal(t, []string{"x"}, s.listed("", 0))
	}},

	{"OddNamesAreDistinctAndListedInOrderOfTheirBytes", func(t *testing.T, s fixture) {
		s.shelve(oddTexts...)
		templates, chains := s.library()
		require.Len(t, templates, len(oddTexts))
		require.Len(t, chains, len(oddTexts))
		for i, name := range slices.Sorted(slices.Values(oddTexts)) {
			assert.Equal(t, namedTemplate(name), templates[i])
			assert.Equal(t, namedChain(name), chains[i])
			assert.Equal(t, namedTemplate(name), s.template(name))
			assert.Equal(t, namedChain(name), s.chain(name))
			require.NoError(t, s.DeleteTemplate(s.ctx, name))
			require.NoError(t, s.DeleteChain(s.ctx, name))
		}
		templates, chains = s.library()
		assert.Empty(t, templates)
		assert.Empty(t, chains)
	}},

	{"AnAgentIsPutReplacedListedAndDeleted", func(t *testing.T, s fixture) {
		shop, desk := store.Agent{Name: "shop", Definition: `{"z":12345678901234567890,"a":"é"}`}, store.Agent{Name: "$desk", Definition: `{}`}
		require.NoError(t, s.PutAgent(s.ctx, store.Agent{Name: shop.Name, Definition: `{"max_steps":3}`}))
		require.NoError(t, s.PutAgent(s.ctx, shop))
		require.NoError(t, s.PutAgent(s.ctx, desk))
		agents, err := s.Agents(s.ctx)
		require.NoError(t, err)
		assert.Equal(t, []store.Agent{desk, shop}, agents)

		require.NoError(t, s.DeleteAgent(s.ctx, desk.Name))
		assert.ErrorIs(t, s.DeleteAgent(s.ctx, desk.Name), store.ErrNotFound)
		_, err = s.Agent(s.ctx, desk.Name)
		assert.ErrorIs(t, err, store.ErrNotFound)
		got, err := s.Agent(s.ctx, shop.Name)
		require.NoError(t, err)
		assert.Equal(t, shop, got)
	}},

	{"RacingPutsLeaveOneOfAName", func(t *testing.T, s fixture) {
		agreed(t, func(racer int) (any, error) {
			return nil, s.PutTemplate(s.ctx, api.Template{Name: "x", Priority: racer})
		})
		agreed(t, func(int) (any, error) { return nil, s.PutChain(s.ctx, namedChain("x")) })
		templates, chains := s.library()
		assert.Len(t, templates, 1)
		assert.Len(t, chains, 1)
	}},

	{"ALargeTemplateAndChainComeBackWhole", func(t *testing.T, s fixture) {
		// Most of the time goes in reading JSON strictly, so this is the shallowest place for the text.
		require.NoError(t, s.PutTemplate(s.ctx, api.Template{Name: "x", UserPromptDefault: overSixteenMB()}))
		assertWhole(t, s.template("x").UserPromptDefault)
		require.NoError(t, s.PutChain(s.ctx, api.Chain{Name: "x", Description: overSixteenMB()}))
		assertWhole(t, s.chain("x").Description)
	}},
}

func namedTemplate(name string) api.Template {
	return api.Template{Name: name, UserPromptDefault: name}
}

func namedChain(name string) api.Chain {
	return api.Chain{Name: name, Tasks: []api.Task{{TemplateName: name}}}
}

// shelve puts a template and a chain of each name.
func (s fixture) shelve(names ...string) {
	for _, name := range names {
		require.NoError(s.t, s.PutTemplate(s.ctx, namedTemplate(name)))
		require.NoError(s.t, s.PutChain(s.ctx, namedChain(name)))
	}
}

func (s fixture) template(name string) api.Template {
	template, err := s.Template(s.ctx, name)
	require.NoError(s.t, err)
	return template
}

func (s fixture) chain(name string) api.Chain {
	chain, err := s.Chain(s.ctx, name)
	require.NoError(s.t, err)
	return chain
}

func (s fixture) library() ([]api.Template, []api.Chain) {
	templates, err := s.Templates(s.ctx)
	require.NoError(s.t, err)
	chains, err := s.Chains(s.ctx)
	require.NoError(s.t, err)
	return templates, chains
}
