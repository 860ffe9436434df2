// Saving, opening and printing a result. Each takes its name and its options from that result.
import { scoringQuery } from "./choices.js";
import { el } from "./dom.js";
import { refresh } from "./models.js";
import { state, update } from "./state.js";
import { sendFile } from "./upload.js";

const TYPES = {
  csv: "text/csv",
  xlsx: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
};
const SECONDS_TO_SAVE = 60;

const asPage = ({ report }) => new Blob([report], { type: "text/html" });

function save({ upload }, blob, ending) {
  const stem = upload.file.name.replace(/\.[^.]*$/, "");
  const address = URL.createObjectURL(blob);
  el("a", { href: address, download: `${stem}-${ending}` }).click();
  setTimeout(URL.revokeObjectURL, SECONDS_TO_SAVE * 1000, address);
}

/** The file came back in one format. The other is made when it is asked for. */
export async function saveScored(result, kind) {
  const { upload, scoring } = result;
  if (kind === scoring.summary.kind) return save(result, scoring.blob, `scored.${kind}`);

  const download = { result };
  update({ download });
  let error = null;
  try {
    const path = `predict/${upload.model.name}/file`;
    const options = { accept: TYPES[kind], isExploring: true };
    const { blob } = await sendFile(upload, path, scoringQuery(upload), options);
    save(result, blob, `scored.${kind}`);
  } catch (failure) {
    error = failure;
    refresh();
  }
  if (state.download === download) update({ download: error && { result, error } });
}

export const saveReport = (result) => save(result, asPage(result), "report.html");

/** Its address is never revoked, so that the new tab can be reloaded. */
export const openReport = (result) => window.open(URL.createObjectURL(asPage(result)));

export function printReport() {
  const { classList } = document.body;
  classList.add("report-only");
  addEventListener("afterprint", () => classList.remove("report-only"), { once: true });
  print();
}
