// Numbers, names and the service's messages, as the page's reader should see them.

// A word where a message can name a feature: at the start of a sentence, after a colon
// ("Row 3: age"), or in advice on a header ("name it 'age (years)'"). Elsewhere, it is prose.
const FEATURE_NAME = /(?<=^|[.?:] |name it ')[\p{L}\p{M}\p{N}_]+(?= |$)/gu;
const MOST_DECIMALS = 5;

export const count = (number) => number.toLocaleString("en");
export const rowCount = (number) => `${count(number)} ${number === 1 ? "row" : "rows"}`;
/** A range, such as "1 to 5", that does not break across lines. */
export const span = (low, high) => `${low}\u00a0to\u00a0${high}`;
export const words = (name) => name.replaceAll("_", " ");

/** What the risk is of, as a phrase that can follow "Had" or "chance of". */
export function outcomeOf(model) {
  const positiveLabel = model.card.labels[1];
  return `the outcome “${words(positiveLabel)}”`;
}

/** A number with 3 significant digits, or 5 from 1,000 up, and no trailing zeros. */
export function short(number) {
  const digits = Math.abs(number) < 1000 ? 3 : 5;
  const rounded = Number(number.toPrecision(digits));
  return String(rounded);
}

/** A message from the service, or a lone name, with each feature's title in place of its name. */
export function titled(model, text) {
  const titles = new Map(model.features.map(({ name, title }) => [name, title]));
  return text.replace(FEATURE_NAME, (word) => titles.get(word) ?? word);
}

/**
 * A share as a percentage. An estimate must not look certain, so it never rounds to 0% or 100%.
 * Exactly 1 is the risk that a diagnostic rule gives.
 */
export function percent(share, decimals = 1) {
  const written = (value) => `${(value * 100).toFixed(decimals)}%`;
  const smallestShown = 10 ** -(decimals + 2);
  if (share === 1) return "100%";
  if (share < smallestShown) return `<${written(smallestShown)}`;
  if (share > 1 - smallestShown) return `>${written(1 - smallestShown)}`;
  return written(share);
}

/** Two shares, with as many decimals as it takes to tell them apart. */
export function percents(a, b) {
  for (let decimals = 1; decimals <= MOST_DECIMALS; decimals++) {
    const first = percent(a, decimals);
    const second = percent(b, decimals);
    if (first !== second) return [first, second];
  }
  return [percent(a), percent(b)];
}
