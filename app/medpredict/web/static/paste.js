// A row copied from a spreadsheet, with or without its header, as values by feature name.
import { json } from "./api.js";

const plain = (name) => name.normalize("NFKC").toLowerCase().replaceAll("μ", "u").replace(/[^\p{L}\p{N}]/gu, "");
const isWord = (cell) => /^\p{L}/u.test(cell) && !/^(na|n\/a)$/i.test(cell);

export async function readPasted(card, text) {
  const separator = ["\t", ";", ","].find((mark) => text.includes(mark)) ?? /\s+/;
  const rows = text.split(/\r\n?|\n/).map((line) => line.split(separator).map((cell) => cell.trim()));
  const { features } = card;
  const byName = (cells) => Object.fromEntries(features.map(({ name }, at) => [name, cells[at]]));

  if (rows.length === 2 && rows[0].filter(isWord).length >= features.length) {
    const spellings = (await json("static/spellings.json"))[card.model];
    const header = rows[0].map(plain);
    const columns = features.map(({ title }, at) => {
      const found = header.filter((name) => spellings[at].includes(name));
      if (found.length !== 1) throw new Error(`The pasted header needs one column for ${title}.`);
      return header.indexOf(found[0]);
    });
    if (rows[1].length !== header.length) throw new Error("The pasted row and header differ in length.");
    return byName(columns.map((column) => rows[1][column]));
  }
  if (rows.length > 1) throw new Error("Paste one row here. To score several, drop the file below.");
  if (rows[0].length !== features.length) {
    throw new Error(
      `The pasted row has ${rows[0].length} cells. Copy the ${features.length} measurements alone, ` +
        `from ${features[0].title} to ${features.at(-1).title}, or copy the header with the row.`,
    );
  }
  return byName(rows[0]);
}
