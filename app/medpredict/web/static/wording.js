// Numbers, names and the service's messages, as the page's reader should see them.

export const count = (number) => number.toLocaleString("en");
export const rowCount = (number) => `${count(number)} ${number === 1 ? "row" : "rows"}`;
export const span = (low, high) => `${low}\u00a0to\u00a0${high}`;
export const words = (name) => name.replaceAll("_", " ");

/** What the risk is of. A label such as "event" or "2" says nothing, so the model's title is used. */
export function outcomeOf({ card: { labels, title } }) {
  return /^(event|disease|yes|true|positive|ill|.?|[\d\W]+|\d.* or .*)$/i.test(labels[1])
    ? `“${title}” (${words(labels[1])})`
    : `“${words(labels[1])}”`;
}

export const short = (number) =>
  String(Number(number.toPrecision(Math.abs(number) < 1000 ? 3 : 5)));

/** A message from the service, with each feature's title in place of its name. */
export function titled({ features }, text) {
  const titles = new Map(features.map(({ name, title }) => [name, title]));
  return text.replace(/'[^']*'|[\p{L}\p{N}_]+/gu, (word) => titles.get(word) ?? word);
}

/** Only a diagnosis is certain, so rounding must not make an estimate look so. */
export function percent(share, decimals = 1) {
  const step = 10 ** -(decimals + 2);
  if (share === 1) return "100%";
  if (share < step) return `<${(step * 100).toFixed(decimals)}%`;
  return share > 1 - step
    ? `>${(100 - step * 100).toFixed(decimals)}%`
    : `${(share * 100).toFixed(decimals)}%`;
}

/** Two shares, with as many decimals as it takes to tell them apart. */
export function percents(a, b) {
  const decimals = [1, 2, 3, 4, 5].find((each) => percent(a, each) !== percent(b, each)) ?? 1;
  return [percent(a, decimals), percent(b, decimals)];
}
