// Updates each ranking and its recommendation when the reader changes the form.

const form = document.querySelector("#controls");
const CONSTANTS = JSON.parse(form.dataset.constants);
const requirementList = form.querySelector("#requirements");
const volumeInput = form.querySelector("#volume"); // null if no ranking has a volume
const volumeSlider = form.querySelector("#volume-slider");
const views = [...document.querySelectorAll(".ranking")].map((section) => ({
  section,
  ranking: JSON.parse(section.dataset.ranking),
  original: section.cloneNode(true),
}));

function addRequirement(requirement = {}) {
  const row = form.querySelector("template").content.firstElementChild.cloneNode(true);
  for (const [name, value] of Object.entries(requirement)) row.querySelector(`[name=${name}]`).value = value;
  row.querySelector("button").onclick = () => {
    row.remove();
    updatePage();
  };
  requirementList.append(row);
  return row;
}

function readRequirements() {
  const requirements = [...requirementList.children].flatMap((row) => {
    const [score, operator, input] = row.querySelectorAll("[name]");
    const value = input.valueAsNumber;
    const isPercentage = value >= 5 && "isFraction" in score.selectedOptions[0].dataset;
    input.setCustomValidity(isPercentage ? `This score is at most 1: write ${value / 100} for ${value}%.` : "");
    return input.value ? [{ score: score.value, operator: operator.value, value }] : [];
  });
  return [...new Map(requirements.map((entry) => [formatRequirement(entry), entry])).values()];
}

function updatePage() {
  const requirements = readRequirements();
  const volume = volumeInput?.valueAsNumber;
  volumeInput?.setCustomValidity(volume >= 1 && volume <= 1e18 ? "" : "The volume is a number from 1 to 1e18, such as 5e7.");
  const invalidInput = form.querySelector("input:invalid");
  form.querySelector("#error").textContent = invalidInput?.validationMessage ?? "";
  if (invalidInput) return;
  const isNewVolume = (ranking) => ranking.volume !== null && ranking.volume !== volume;
  for (const { section, ranking, original } of views) {
    section.replaceChildren(...original.cloneNode(true).childNodes);
    const current = { ...ranking, volume: ranking.volume && volume };
    markRows(section, current, requirements);
    if (isNewVolume(ranking)) updateTables(section, current);
    const lines = formatRecommendation(current, requirements);
    section.querySelector(".recommendation").replaceChildren(
      ...lines.map((line) => Object.assign(document.createElement("p"), { textContent: line })),
    );
  }
  form.querySelector("#volume-note").hidden = !views.some(({ ranking }) => isNewVolume(ranking));
}

// A wide ranking has several tables, each with every row in the order of `candidate.row`.
function markRows(section, { candidates, volume }, requirements) {
  const qualifying = new Set(findQualifying(candidates, requirements));
  const selected = requirements.length && qualifying.size && selectCheapest([...qualifying], volume ?? 1);
  for (const body of section.querySelectorAll("tbody")) {
    for (const candidate of candidates) {
      const { classList } = body.rows[candidate.row];
      classList.toggle("recommended", candidate === selected);
      classList.toggle("unqualified", !qualifying.has(candidate));
    }
  }
}

function updateTables(section, { candidates, volume }) {
  const ranked = rankCandidates(candidates, volume);
  const joules = ranked.map((candidate) => computeMeasuredJoules(candidate, volume));
  const energies = formatColumn(joules, ENERGY_UNITS);
  const masses = formatColumn(ranked.map((candidate) => computeGrams(candidate, volume)), MASS_UNITS);
  for (const body of section.querySelectorAll("tbody")) {
    const rows = [...body.rows];
    ranked.forEach((candidate, index) => {
      const texts = { cost: energies[index], CO2: masses[index], ...formatIndex(candidate, joules[index], volume) };
      updateRow(rows[candidate.row], texts);
      body.append(rows[candidate.row]);
    });
  }
  // Intervals, and the marks that follow from them, hold only at the run's volume.
  for (const node of section.querySelectorAll(".interval, .notes [data-mark='*']")) node.remove();
  for (const node of section.querySelectorAll(".marks")) node.textContent = node.textContent.replace(/[*?]/g, "");
}

function formatIndex({ comparison, isEligible }, joules, volume) {
  if (!comparison) return {};
  const carbonChange = joules / (comparison.baselineTraining + volume * comparison.baselineServing) - 1;
  const change = formatPercent(carbonChange);
  if (!comparison.isCompared) return { change };
  const { robustnessChange } = comparison;
  const isInfinite = robustnessChange === 0 && carbonChange !== 0;
  return {
    change,
    RCTI: robustnessChange ? formatNumber(Math.abs(carbonChange / robustnessChange)) : isInfinite ? "inf" : "-",
    class: isEligible ? classify(carbonChange, comparison) : "eco-critical",
  };
}

function updateRow(row, textsByTitle) {
  for (const [title, text] of Object.entries(textsByTitle)) {
    const cell = row.querySelector(`[data-title="${title}"]:not(.is-score)`);
    const badge = cell?.querySelector(".class");
    if (badge) badge.className = `class ${text}`;
    if (cell) (badge ?? cell).firstChild.data = text;
  }
}

function resetControls() {
  const { requirements } = CONSTANTS;
  requirementList.replaceChildren();
  (requirements.length ? requirements : [{}]).forEach((requirement) => addRequirement(requirement));
  if (volumeInput) {
    volumeInput.value = volumeInput.defaultValue;
    volumeSlider.value = Math.log10(volumeInput.valueAsNumber);
  }
  for (const { section, original } of views) section.replaceChildren(...original.cloneNode(true).childNodes);
  form.querySelector("#error").textContent = "";
  form.querySelector("#volume-note").hidden = true;
}

form.oninput = ({ target }) => {
  if (target === volumeSlider) volumeInput.value = Number((10 ** volumeSlider.value).toPrecision(2));
  if (target === volumeInput && volumeInput.valueAsNumber > 0) volumeSlider.value = Math.log10(volumeInput.value);
  updatePage();
};
form.onsubmit = (event) => event.preventDefault();
form.querySelector("#add-requirement").onclick = () => addRequirement().querySelector("select").focus();
form.querySelector("#reset-controls").onclick = resetControls;
resetControls();
form.hidden = false;
