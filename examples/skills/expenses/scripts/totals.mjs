// Prints the monthly totals of an expense export as a Markdown table.
import {readFileSync} from 'node:fs';

const ROW = /^\d\d\/(?<month>0[1-9]|1[0-2])\/(?<year>\d{4}),.*,(?<refund>\(?)(?<amount>\d+(?:\.\d\d?)?)\)?$/;

/** @type {Map<string, number>} */
const cents = new Map();
const lines = readFileSync(process.argv[2], 'utf8').trimEnd().split(/\r?\n/);
for (const line of lines.slice(1)) {
  const row = ROW.exec(line)?.groups;
  if (!row) {
    console.error(`Cannot read this line: ${line}`);
    process.exit(1);
  }
  const month = `${row.year}-${row.month}`;
  cents.set(month, (cents.get(month) ?? 0) + Math.round(Number(row.amount) * 100) * (row.refund ? -1 : 1));
}
console.log('| Month | Total |\n|---|---|');
for (const [month, total] of [...cents].toSorted(([a], [b]) => a.localeCompare(b))) {
  console.log(`| ${month} | ${(total / 100).toFixed(2)} |`);
}
