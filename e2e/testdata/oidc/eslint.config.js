import js from '@eslint/js';
import globals from 'globals';

// Paths are from the repository's root, where scripts/lint.sh runs this.
export default [
  { ignores: ['ui/assets/vendor/'] },
  js.configs.recommended,
  { files: ['e2e/**', 'deploy/**', 'guest/**'], languageOptions: { globals: globals.node } },
  { files: ['ui/**'], languageOptions: { globals: globals.browser } },
];
