// The part of the page for a file: its progress, the conclusion, what became of its rows, and the report.
import { chosen, isOfRisks, validationQuery } from "./choices.js";
import { $, draw, el, table } from "./dom.js";
import { count, percent, rowCount, titled } from "./wording.js";
import { choose } from "./models.js";
import { embedReport } from "./report.js";
import { currentUpload, state, update, watch } from "./state.js";
import { cancel, open, refuse, scoredFile } from "./upload.js";

const KINDS = { csv: "CSV", xlsx: "a workbook" };
const SECONDS_TO_SAVE = 60;
// The service's advice for these is an option of a command. Here, the panel below has the answer.
const ADVICE = {
  unmatched_columns:
    "Choose each measurement’s column below. If the file holds risks, choose their column under “Risks to judge”.",
  duplicate_feature: "Choose its column below.",
  unknown_scale: "Choose the scale below.",
  encoding: "Choose its alphabet below.",
};

$("file").onchange = ({ target }) => {
  if (target.files.length) open(target.files[0]);
  target.value = ""; // so that the same file, corrected, can be chosen again
};
// A drop anywhere counts: otherwise the browser would leave the page to open the file.
document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = (event) => {
  $("drop").classList.remove("over");
  const { files, items } = event.dataTransfer;
  if (!files.length) return;
  event.preventDefault();
  if (!state.model) return;
  if (files.length > 1) refuse(`${files.length} files`, "Drop one file at a time.");
  else if (items[0]?.webkitGetAsEntry()?.isDirectory)
    refuse(files[0].name, "That is a folder. Drop a file from it.");
  else open(files[0]);
};

// An edit in the panel changes none of these, so the page stays where it is.
const results = (upload) => [
  upload?.file,
  upload?.controller,
  upload?.error,
  upload?.scoring,
  upload?.report,
];

watch(
  () => [state.model, ...results(currentUpload())],
  (model) => {
    const upload = currentUpload();
    const report = upload?.report && embedReport(upload.report);
    draw(
      "file-result",
      upload && [
        el("h3", { tabindex: -1 }, upload.file.name),
        report?.verdict,
        headline(upload, model),
      ],
    );
    draw(
      "file-details",
      upload?.scoring && rows(upload.scoring.summary, model),
      report && [el("h3", {}, "The report"), report.rest],
    );
  },
);

watch(
  () => results(state.upload),
  (file) => {
    if (!file || !currentUpload()) return;
    $("file-result").firstChild.focus({ preventScroll: true });
    $("file-result").scrollIntoView({ block: "start" });
  },
);

watch(
  () => [state.model, currentUpload()?.controller, state.progress],
  (_, controller, progress) => {
    if (!controller) return;
    if (progress < 1) $("progress").value = progress;
    else $("progress").removeAttribute("value");
    $("progress-text").textContent = progress < 1 ? "Sending…" : "Working…";
  },
);

function headline(upload, model) {
  const { controller, error, scoring, report } = upload;
  if (controller) {
    const label = el("label", { id: "progress-text", for: "progress" });
    return el(
      "div",
      { class: "actions" },
      el("progress", { id: "progress" }),
      label,
      el("button", { onclick: cancel }, "Cancel"),
    );
  }
  const version = scoring?.summary.model_version;
  const needsMeaning =
    !error &&
    (isOfRisks(upload) || chosen(upload, "label_column") !== null) &&
    !validationQuery(upload);
  const download = (kind) =>
    el("button", { onclick: () => saveScored(kind) }, `Download the scored file as ${KINDS[kind]}`);
  return [
    error && trouble(upload, model),
    needsMeaning &&
      note("warn", ["To validate, say below which column and which value is the true outcome."]),
    version &&
      version !== model.version &&
      note("warn", [`This was scored by version ${version}. Press Apply to use the new one.`]),
    scoring && tiles(scoring.summary),
    el(
      "div",
      { class: "actions" },
      scoring && Object.keys(KINDS).map(download),
      report &&
        el("button", { onclick: () => window.open(address(asPage(report))) }, "Open the report"),
      report &&
        el("button", { onclick: () => save(asPage(report), "report.html") }, "Download the report"),
    ),
  ];
}

function trouble(
  { file, scoring, error: { problems = [], messages = ["Something went wrong. Try again."] } },
  model,
) {
  const other = state.models.find(({ name }) => name === problems[0]?.ctx?.models?.[0]);
  if (other) {
    const onclick = () =>
      choose(other.name).then(() => state.model.name === other.name && open(file));
    return [
      note("bad", [`This file is for the model ${other.title}.`]),
      el("button", { class: "primary question", onclick }, `Score it with ${other.title}`),
    ];
  }
  const advice = ADVICE[problems[0]?.type];
  return note(
    "bad",
    [
      scoring && "It was scored, but not validated.",
      ...messages.map((text) => titled(model, text)),
      advice,
    ].filter(Boolean),
  );
}

function tiles({ scored, positive, warned, failed, threshold }) {
  const numbers = [
    [scored, "scored"],
    [positive, `flagged, from ${percent(threshold)}`],
    [warned, "with warnings"],
    [failed, "not scored"],
  ];
  return el(
    "ul",
    { class: "tiles" },
    numbers.map(([number, what]) => el("li", {}, el("strong", {}, count(number)), ` ${what}`)),
  );
}

function rows(summary, model) {
  const leftOut = ({ sheet, row, reason }) =>
    `${sheet === undefined ? `Row ${row}` : `The sheet “${sheet}”`}: ${reason}`;
  const warning = ({ message, rows }) => `${titled(model, message)} (${rowCount(rows)})`;
  return [
    section(
      "Unlike the model’s reference rows",
      note(
        "warn",
        (summary.shifted ?? []).map(({ message }) => titled(model, message)),
      ),
    ),
    section(
      "Left out",
      note("warn", summary.left_out.map(leftOut)),
      more(summary.left_out_count - summary.left_out.length),
    ),
    section("Not scored", failures(summary, model), more(summary.failed - summary.failures.length)),
    section("Warnings", note("", summary.warnings.map(warning))),
    section("The first rows", preview(summary, model)),
  ];
}

const section = (title, content, ...rest) => content && [el("h3", {}, title), content, rest];
const more = (number) => number > 0 && el("p", { class: "hint" }, `And ${count(number)} more.`);
const note = (tone, messages) =>
  messages.length > 0 &&
  el(
    "ul",
    { class: `note ${tone}` },
    messages.map((text) => el("li", {}, text)),
  );
const asPage = (report) => new Blob([report], { type: "text/html" });

function address(blob) {
  const url = URL.createObjectURL(blob);
  setTimeout(URL.revokeObjectURL, SECONDS_TO_SAVE * 1000, url);
  return url;
}

function save(blob, ending) {
  el("a", {
    href: address(blob),
    download: `${state.upload.file.name.replace(/\.[^.]*$/, "")}-${ending}`,
  }).click();
}

async function saveScored(kind) {
  try {
    save(await scoredFile(kind), `scored.${kind}`);
  } catch (error) {
    update({ upload: { ...state.upload, error } });
  }
}

/** As a list, since a table would cut the reasons off on a phone. */
function failures({ failures }, model) {
  const line = ({ id, row, output_row, error }) =>
    `Row ${row}${id ? ` (${id})` : ""}${row === output_row ? "" : `, which is ${output_row} in the download`}: ${titled(model, error)}`;
  return note("failures", failures.map(line));
}

function preview({ preview, probability_of }, model) {
  const cells = ({ id, output_row, probability, prediction, missing, warnings }) => [
    id || `Row ${output_row}`,
    percent(probability),
    prediction === probability_of ? "Yes" : "No",
    titled(
      model,
      [
        missing.length ? `Not measured: ${missing.join(", ")}.` : "",
        ...warnings.map(({ message }) => message),
      ].join(" "),
    ),
  ];
  return table(["Patient", "Risk", "Flagged", "Notes"], preview.map(cells));
}
