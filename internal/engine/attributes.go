package engine

import (
	"context"
	"maps"
	"slices"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/persistence"
	"go.temporal.io/server/common/persistence/serialization"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/searchattribute/sadefs"

	"github.com/dormouse/dormouse/internal/temporal/wire"
)

// ensureAttributes gives the namespace dormouse's search attributes. It writes to the database before
// the server starts, since a running one takes seconds to notice new attributes.
func ensureAttributes(ctx context.Context, cfg *config.SQL, namespace string) error {
	db, err := openPlugin(cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.SelectFromNamespace(ctx, sqlplugin.NamespaceFilter{Name: &namespace})
	if err != nil {
		return err
	}
	row, codec := &rows[0], serialization.NewSerializer()
	detail, err := codec.NamespaceDetailFromBlob(persistence.NewDataBlob(row.Data, row.DataEncoding))
	if err != nil {
		return err
	}
	aliases := withKeywords(detail.Config.CustomSearchAttributeAliases, wire.AttributeStatus, wire.AttributeAgent)
	if maps.Equal(aliases, detail.Config.CustomSearchAttributeAliases) {
		return nil
	}
	detail.Config.CustomSearchAttributeAliases = aliases
	blob, err := codec.NamespaceDetailToBlob(detail)
	if err != nil {
		return err
	}
	row.Data, row.DataEncoding = blob.GetData(), blob.GetEncodingType().String()
	_, err = db.UpdateNamespace(ctx, row)
	return err
}

// withKeywords returns the names of the visibility table's columns, with a free column for each of the
// names that has none. If the user has taken all, the worker does without.
func withKeywords(taken map[string]string, names ...string) map[string]string {
	aliases := map[string]string{}
	maps.Copy(aliases, taken)
	missing := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(slices.Collect(maps.Values(taken)), name) })
	columns := sadefs.GetDBIndexSearchAttributes(nil).GetCustomSearchAttributes()
	for _, column := range slices.Sorted(maps.Keys(columns)) {
		if len(missing) > 0 && columns[column] == enums.INDEXED_VALUE_TYPE_KEYWORD && aliases[column] == "" {
			aliases[column], missing = missing[0], missing[1:]
		}
	}
	return aliases
}
