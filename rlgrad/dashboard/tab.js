// The frame of the rlgrad tab. The server renders the report, and escapes every text in it.

const SHORTEST_PAUSE_MS = 3000;
const PAUSE_PER_WORK = 10; // so that an open tab takes at most a tenth of a core from the sweep
const FRAME = `
  <style></style>
  <form>
    <label>Runs<select name="folder"><option value="">all</option></select></label>
    <label>Rank by<select name="by">
      <option value="final">final evaluation</option>
      <option value="area">mean over the run</option>
      <option value="solved">steps to solve</option>
    </select></label>
    <label>Baseline<select name="baseline"><option value="">none</option></select></label>
    <output></output>
  </form>
  <main>Reading the runs...</main>`;

/** Replace the options after the first. The chosen one stays, even if it is no longer offered. */
function offer(select, values) {
  const chosen = select.value;
  const wanted = [...new Set([...values, chosen])].filter(Boolean);
  const offered = [...select.options].slice(1).map((option) => option.value);
  if (JSON.stringify(wanted) === JSON.stringify(offered)) return; // an open menu stays open
  select.replaceChildren(select.options[0], ...wanted.map((value) => new Option(value, value)));
  select.value = chosen;
}

/** Show a new page, with the same sections unfolded. */
function show(answer, form) {
  const main = document.querySelector("main");
  const unfolded = [...main.querySelectorAll("details[open]")].map((each) => each.dataset.title);
  document.querySelector("style").textContent = answer.style;
  main.innerHTML = answer.html;
  for (const details of main.querySelectorAll("details")) {
    details.open = unfolded.includes(details.dataset.title);
  }
  offer(form.elements.folder, answer.folders);
  offer(form.elements.baseline, answer.groups);
}

/** TensorBoard calls this once, in the tab's own frame. */
export function render() {
  document.body.innerHTML = FRAME;
  const form = document.querySelector("form");
  const message = form.querySelector("output");
  const tensorboard = window.parent.document.body;
  const isDark = () => tensorboard.classList.contains("dark-mode");
  let shown = { version: "" };
  let requests = 0;
  let timer;

  async function refresh() {
    clearTimeout(timer);
    const request = ++requests;
    const start = performance.now();
    const isVisible = !document.hidden && window.innerWidth > 0;
    if (isVisible || !shown.version) {
      document.documentElement.classList.toggle("dark", isDark());
      const query = new URLSearchParams(new FormData(form));
      query.set("theme", isDark() ? "dark" : "light");
      query.set("version", shown.version);
      try {
        const response = await fetch(`report?${query}`);
        if (!response.ok) throw new Error(`status ${response.status}`);
        const answer = await response.json();
        if (request !== requests) return; // the user has chosen something else meanwhile
        if (answer.version !== shown.version) show((shown = answer), form);
        message.textContent = shown.error ?? "";
      } catch (error) {
        if (request !== requests) return;
        message.textContent = `No answer from TensorBoard (${error.message}). Trying again.`;
      }
    }
    // The first answer also loads libraries and reads every run, which later ones do not.
    const work = request === 1 ? 0 : performance.now() - start;
    timer = setTimeout(refresh, Math.max(SHORTEST_PAUSE_MS, PAUSE_PER_WORK * work));
  }

  form.addEventListener("change", (event) => {
    if (event.target.name === "folder") form.elements.baseline.value = "";
    refresh();
  });
  new MutationObserver(refresh).observe(tensorboard, { attributeFilter: ["class"] });
  refresh();
}
