// All that a State reads of the page: which theme it has.
globalThis.matchMedia = () => ({ matches: false });
globalThis.document = { body: { dataset: { jpThemeLight: "true" } } };
